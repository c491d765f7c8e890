"""The papers' tables, from one store or one folder of videos, with their uncertainty."""

"""The RACNN paper's tables from one store, with their uncertainty."""

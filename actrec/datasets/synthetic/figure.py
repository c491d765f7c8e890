"""The movements of the demo's stick figure.

A movement maps progress through the clip (0 to 1) to a pose. Angles are in degrees from straight down,
positive to the right, which is the way the figure faces. Lengths are in standing heights, and y points down.
"""

from collections.abc import Callable
from math import cos, pi, radians, sin
from typing import NamedTuple

import numpy as np

type Limb = tuple[float, float]  # the angles of the upper and the lower half

# Rows of the array that `joints` returns.
HEAD = 2
STROKES = ((0, 1, HEAD), (1, 3, 4), (1, 5, 6), (0, 7, 8), (0, 9, 10))


class Pose(NamedTuple):
    arms: tuple[Limb, Limb]
    legs: tuple[Limb, Limb]
    lean: float = 0
    x: float | None = None  # of the hip; without it, the first foot stays in place
    lift: float = 0


class Style(NamedTuple):
    """How one figure is built and moves."""

    leg: float  # length
    arm: float
    vigour: float  # about 1; scales the movement
    cycles: float  # of a repeated movement, in one clip
    phase: float  # where in its cycle that movement starts

    def angle(self, progress: float) -> float:
        return 2 * pi * (self.phase + self.cycles * progress)


def stand_up(progress: float, style: Style) -> Pose:
    bend = (1 - progress) ** 0.6  # the hip's height goes with the square of the angle; this evens its speed
    thigh, shin = 92 * bend * style.vigour, -22 * bend
    arms = (15 + 45 * bend, 25 + 60 * bend), (-15 + 50 * bend, -5 + 70 * bend)
    return Pose(arms, ((thigh - 6, shin - 6), (thigh + 6, shin + 6)), lean=28 * bend)


def raise_arms(progress: float, style: Style) -> Pose:
    angle = 15 + 140 * progress * style.vigour
    return Pose(((angle, angle + 8), (-angle, -angle - 8)), ((10, 8), (-10, -8)))


def walk_right(progress: float, style: Style) -> Pose:
    angle = style.angle(progress)
    swing = 28 * style.vigour * sin(angle)
    knees = 5 + 45 * max(0, cos(angle)), 5 + 45 * max(0, -cos(angle))
    legs = (swing + 5, swing - knees[0]), (-swing + 5, -swing - knees[1])
    return Pose(((-swing, 45 - swing), (swing, 45 + swing)), legs, lean=7, x=0.45 * style.vigour * progress)


def jump(progress: float, style: Style) -> Pose:
    wave = sin(style.angle(progress))
    crouch, arm = max(0, -wave), 35 + 15 * wave
    thigh, shin = 10 + 35 * crouch, 8 - 30 * crouch
    lift = 0.25 * style.vigour * max(0, wave)
    return Pose(((arm, arm), (-arm, -arm)), ((thigh, shin), (-thigh, -shin)), x=0, lift=lift)


def kick(progress: float, style: Style) -> Pose:
    reach = (1 + sin(style.angle(progress))) / 2
    thigh = 8 + 90 * style.vigour * reach
    legs = (-6, -6), (thigh, thigh - 55 * sin(pi * reach))
    return Pose(((35, 130), (-35, 20)), legs, lean=-22 * reach)


type Movement = Callable[[float, Style], Pose]


def joints(pose: Pose, style: Style) -> np.ndarray:
    """Hip, neck, head, then the middle and the end of each arm and leg: (11, 2), with the ground at y = 0."""

    def step(angle: float, length: float) -> np.ndarray:
        return length * np.array([sin(radians(angle)), cos(radians(angle))])

    neck = step(180 - pose.lean, 0.76 - style.leg)
    points = [np.zeros(2), neck, neck + step(180 - pose.lean, 0.14)]
    for start, length, limbs in ((neck, style.arm, pose.arms), (points[0], style.leg, pose.legs)):
        for upper, lower in limbs:
            middle = start + step(upper, length / 2)
            points += [middle, middle + step(lower, length / 2)]
    feet = points[8], points[10]
    x = -feet[0][0] if pose.x is None else pose.x
    return np.array(points) + np.array([x, -max(feet[0][1], feet[1][1]) - pose.lift])

"""Simulated logs, and the ways to write them down."""

import csv
from pathlib import Path

import numpy as np

COLUMNS = {"states": ["pos", "vel"], "actions": ["force"]}


def oscillator(episodes=40, steps=100, seed=0, hold=1):
    """A mass on a stiffening spring: states [E, T + 1, 2] and actions [E, T, 1]."""
    generator = np.random.default_rng(seed)
    forces = generator.uniform(-1, 1, (episodes, -(-steps // hold), 1)).repeat(hold, 1)[:, :steps]
    states = np.empty((episodes, steps + 1, 2))
    states[:, 0] = generator.uniform(-1, 1, (episodes, 2))
    for step in range(steps):
        position, speed = states[:, step].T
        speed = 0.975 * speed + 0.18 * forces[:, step, 0] - 0.11 * np.sinh(position)
        states[:, step + 1] = np.column_stack([position + 0.1 * speed, speed])
    return states, forces


def stacked(states, actions):
    return {"observations": states, "actions": actions}


def flat(states, actions):
    """A row for each state, with `terminals` on the last of each episode."""
    padded = np.pad(actions, ((0, 0), (0, 1), (0, 0)))
    rows = (part.reshape(-1, part.shape[2]).copy() for part in (states, padded))
    return stacked(*rows) | {
        "terminals": np.arange(1, states[..., 0].size + 1) % states.shape[1] == 0
    }


def table(steps=600, seed=0, step=0.02, hold=1):
    """One run as named columns."""
    rows = flat(*oscillator(1, steps, seed, hold))
    (position, speed), force = rows["observations"].T, rows["actions"][:, 0]
    return {"time": step * np.arange(steps + 1), "pos": position, "vel": speed, "force": force}


def rows_of(columns, index):
    return {name: np.asarray(values)[index] for name, values in columns.items()}


def save_csv(path, columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
        csv.writer(file).writerows([list(columns), *rows])
    return path


def steps_of(*parts):
    """Every transition [n, 2 S + A] of some trajectories, in an order that ignores the split."""
    rows = [
        np.hstack([part.states[starts], part.actions[starts], part.states[starts + 1]])
        for part in parts
        for starts in [part.window_starts(1)]
    ]
    return np.unique(np.concatenate(rows), axis=0)


def true_steps(states, actions):
    rows = np.concatenate([states[:, :-1], actions, states[:, 1:]], axis=2)
    return np.unique(np.float32(rows.reshape(-1, rows.shape[2])), axis=0)

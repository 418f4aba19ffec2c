"""Train a Stable-Baselines3 policy on a wrapped env, then evaluate it against cost budgets."""

import gymnasium as gym
from stable_baselines3 import PPO

import safe_mujoco as sm

costs = {
    "force": sm.JointTorque(limit=100, budget=20),
    "rail": sm.JointRange(ranges={"slider": (-0.5, 0.5)}, budget=40),
    "energy": sm.Energy(),
}
env = sm.CostWrapper(gym.make("InvertedPendulum-v5", max_episode_steps=200), costs)

model = PPO("MlpPolicy", sm.FixedPenalty(env, {"rail": 0.5}), seed=0).learn(35_000)

report = sm.evaluate(env, lambda observation: model.predict(observation, deterministic=True)[0])
print(report)

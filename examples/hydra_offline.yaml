# The loss comes from Offpath, and every other config from TorchRL.
defaults:
  - env: gym
  - loss: discrete_bcq
  - optimizer: adam
  - target_net_updater: soft
  - _self_

env:
  env_name: CartPole-v1
loss:
  env: ${env}
  hidden: [64, 64]
target_net_updater:
  tau: 0.02

steps: 20_000
updates: 4000
seed: 0

hydra:
  run:
    dir: results/hydra

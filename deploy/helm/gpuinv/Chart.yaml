apiVersion: v2
name: gpuinv
description: Tells which GPUs a cluster has, which can be trusted right now, and what changed
version: 0.1.0
appVersion: 0.1.0

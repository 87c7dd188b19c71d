apiVersion: v2
name: gpuinv
description: Tells which GPUs a cluster has, which can be trusted right now, and what changed
version: 0.2.0
appVersion: 0.2.0

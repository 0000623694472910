apiVersion: v2
name: baton
description: Routers, context workers and generation workers that serve one language model
type: application
version: 0.1.0
kubeVersion: ">=1.26.0-0"

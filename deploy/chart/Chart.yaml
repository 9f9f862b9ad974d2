apiVersion: v2
name: berth
description: A fast Kubernetes scheduler with gang scheduling
version: 0.1.0
appVersion: 0.1.0

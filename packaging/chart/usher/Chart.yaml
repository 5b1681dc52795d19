apiVersion: v2
name: usher
description: One endpoint in front of a team's AI agents
type: application
version: 0.1.0
appVersion: 0.1.0

apiVersion: v2
name: hearth
description: AWS Lambda MicroVMs on your own machines
version: 0.1.0
appVersion: 0.1.0

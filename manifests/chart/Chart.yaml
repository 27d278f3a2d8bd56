apiVersion: v2
name: machinist
description: Renders MachineConfigs, builds OS images, overrides pod resources and observes cluster config
type: application
version: 0.1.0
appVersion: "0.1.0"
# For ValidatingAdmissionPolicy.
kubeVersion: ">=1.30.0-0"
keywords: [bootc, ignition, machineconfig, overcommit]

apiVersion: v2
name: cloudseed
description: One operator that does the work of many cloud-controller-managers
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [cloud-controller-manager, hetzner, azure, huawei, kubermatic, cluster-api]
annotations:
  artifacthub.io/license: Apache-2.0

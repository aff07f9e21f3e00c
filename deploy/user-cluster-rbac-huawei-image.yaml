# The ServiceAccount whose token Huawei's stock image uses beside its
# kubeconfig. Apply it after the three other user-cluster-rbac files.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cloudseed-huawei-image
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cloudseed-huawei-image
rules:
  # The image finds a balancer's members by listing the Service's Pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cloudseed-huawei-image
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cloudseed-huawei-image}
subjects: [{kind: ServiceAccount, name: cloudseed-huawei-image, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cloudseed-huawei-for-huawei-image
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cloudseed-huawei}
subjects: [{kind: ServiceAccount, name: cloudseed-huawei-image, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cloudseed-user-cluster-for-huawei-image
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cloudseed-user-cluster}
subjects: [{kind: ServiceAccount, name: cloudseed-huawei-image, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cloudseed-user-cluster-image-for-huawei-image
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cloudseed-user-cluster-image}
subjects: [{kind: ServiceAccount, name: cloudseed-huawei-image, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cloudseed-huawei-for-huawei-image
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cloudseed-huawei}
subjects: [{kind: ServiceAccount, name: cloudseed-huawei-image, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cloudseed-user-cluster-for-huawei-image
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cloudseed-user-cluster}
subjects: [{kind: ServiceAccount, name: cloudseed-huawei-image, namespace: kube-system}]

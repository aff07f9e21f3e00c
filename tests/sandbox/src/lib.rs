//! Real etcd and kube-apiserver processes on loopback.

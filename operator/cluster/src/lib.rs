//! Talking to a user cluster: kubeconfig, transport, slim watches and patches.

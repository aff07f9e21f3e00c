//! A stateful simulator of the Huawei Cloud ECS, ELB, EIP and IAM APIs.

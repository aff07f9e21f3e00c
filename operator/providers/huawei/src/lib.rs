//! The Huawei Cloud provider of cloudseed.

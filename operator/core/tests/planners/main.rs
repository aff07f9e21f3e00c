//! The planners and the safety rules. The snapshots freeze each logic version: a change to one needs a new version.

#![cfg(test)]

mod fixtures;
mod lifecycle;
mod node;
mod node_set;
mod route;
mod safety;
mod service;

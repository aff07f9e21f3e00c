//! A stateful simulator of Azure Resource Manager and Entra.

//! The resource-override operator and its webhook.

mod admission;
mod cases;
mod certificates;
pub(crate) mod helpers;
mod namespaced;
mod operand;
mod operator;
mod reach;
mod removal;
mod resize;
mod validity;
mod webhook;

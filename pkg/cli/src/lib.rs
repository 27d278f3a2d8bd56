//! The commands with which administrators preview, explain and ship a change.

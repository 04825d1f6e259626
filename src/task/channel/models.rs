//! loom models of the channel.

//! Models of the races.

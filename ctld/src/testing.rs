//! What this repository's tests need of the controller's insides. No release promises any of it.

//! What other systems are given, checked by those systems.

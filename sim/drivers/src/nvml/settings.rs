//! The settings of a GPU: their setters, and the getters that only `features` calls.

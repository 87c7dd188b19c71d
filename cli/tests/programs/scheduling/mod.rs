//! Watching, placing and leasing.

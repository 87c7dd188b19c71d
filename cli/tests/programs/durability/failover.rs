//! Agents and clients leave a server that has frozen.

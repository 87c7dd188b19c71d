//! The dashboard, in headless Chromium.

mod browser;
mod findings;
mod messages;
mod pages;
mod signing_in;

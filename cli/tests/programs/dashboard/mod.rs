//! The dashboard, in headless Chromium.

mod browser;
mod findings;
mod pages;
mod signing_in;

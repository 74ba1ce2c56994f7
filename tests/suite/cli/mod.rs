//! Tests that need no cluster.

mod advice;
mod building;
mod catalogs;
mod chart_sources;
mod comparing;
mod converting;
mod credentials;
mod interop;
mod manual;
mod mirroring;
mod opm;
mod registries;
mod usage;
mod validation;
mod values;

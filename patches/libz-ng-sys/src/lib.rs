//! pingora always asks for zlib-ng, whose build needs cmake. Plain zlib has the same interface
//! and builds with a C compiler alone.

pub use libz_sys::*;

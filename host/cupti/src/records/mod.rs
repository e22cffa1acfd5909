//! Activity records, as each version of CUPTI lays them out.
//!
//! A record carries neither its length nor its version, and CUPTI fills only the newest struct that
//! it knows. So a record is read by offsets that are chosen at run time, from the library's
//! version.

pub mod field;
pub mod kind;
pub mod layout;
pub mod pointer;
mod validity;

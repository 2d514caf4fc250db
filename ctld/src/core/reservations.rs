//! Advance reservations.

pub(crate) mod edit;
mod table;
mod timeline;

pub(crate) use self::table::{ReservationTable, Reservations, ReservationsUndo};

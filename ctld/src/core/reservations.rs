//! Advance reservations.

pub(crate) mod edit;
mod table;

pub(crate) use self::table::{ReservationTable, Reservations, ReservationsUndo};

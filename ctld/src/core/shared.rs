//! A record that the core and its effects hold together, so that a commit copies nothing.
//!
//! It can also be folded into the bytes that the store has of it, which take a fifth of the room.
//! Most of a long queue is kept so. A look at the record unfolds it, until it is next folded.

use std::borrow::Cow;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use crane_protos::{Malformed, Message};

/// It has at least one of its two forms. It is copied only if it is changed while another holds it.
#[derive(Clone, Debug)]
pub struct Packed<T> {
    open: OnceLock<Arc<T>>,
    folded: Option<Arc<[u8]>>,
}

impl<T: Message + Clone> Packed<T> {
    pub(crate) fn from_bytes(bytes: Arc<[u8]>) -> Result<Self, Malformed> {
        Ok(Self { open: Arc::new(T::from_bytes(&bytes)?).into(), folded: Some(bytes) })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.folded.as_deref().map_or_else(|| T::to_bytes(self), <[u8]>::to_vec)
    }

    pub(crate) fn into_inner(self) -> T {
        T::clone(&self)
    }

    pub(super) fn fold(&mut self) {
        if self.folded.is_none() {
            self.folded = Some(T::to_bytes(self).into());
        }
        self.open.take();
    }

    pub(super) fn is_folded(&self) -> bool {
        self.open.get().is_none()
    }

    /// A look that leaves it as it is.
    pub(crate) fn peek(&self) -> Cow<'_, T> {
        self.open.get().map_or_else(|| Cow::Owned(self.unfold()), |open| Cow::Borrowed(&**open))
    }

    fn unfold(&self) -> T {
        let bytes = self.folded.as_deref().unwrap_or_default();
        T::from_bytes(bytes).expect("these bytes came from a record, or have been read before")
    }
}

impl<T> From<T> for Packed<T> {
    fn from(record: T) -> Self {
        Self { open: Arc::new(record).into(), folded: None }
    }
}

impl<T: Message + Clone> Deref for Packed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.open.get_or_init(|| Arc::new(self.unfold()))
    }
}

impl<T: Message + Clone> DerefMut for Packed<T> {
    fn deref_mut(&mut self) -> &mut T {
        let _: &T = self;
        self.folded = None;
        Arc::make_mut(self.open.get_mut().expect("the look above has unfolded it"))
    }
}

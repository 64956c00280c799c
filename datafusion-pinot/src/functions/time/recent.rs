use std::cell::Cell;

use crate::functions::Fallible;

const SLOTS: usize = 512;

/// What was last computed for some numbered days, or other stretches of time. The rows of a batch tend to share few.
pub(super) struct Recent<T>([Cell<Option<(i64, T)>>; SLOTS]);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self([const { Cell::new(None) }; SLOTS])
    }
}

impl<T: Copy> Recent<T> {
    #[inline]
    pub(super) fn get_or(&self, stretch: i64, compute: impl FnOnce() -> Fallible<T>) -> Fallible<T> {
        let slot = &self.0[stretch as usize % SLOTS];
        match slot.get() {
            Some((known, value)) if known == stretch => Ok(value),
            _ => compute().inspect(|value| slot.set(Some((stretch, *value)))),
        }
    }
}

//! What DataFusion gets wrong, and how that is avoided here.

pub(crate) mod int96;

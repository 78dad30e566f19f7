//! Enums whose variants are spelt in files, metrics and stored rows. `strum` derives each name from
//! its variant, so before renaming a variant, keep its old name with `#[strum(serialize = "…")]`.

/// Gives an enum that derives `IntoStaticStr`, `VariantArray` and `VariantNames` short accessors.
/// They need no trait in scope, and tell apart the two constants that `strum` calls `VARIANTS`.
macro_rules! named {
    ($enum:ident) => {
        #[allow(dead_code, reason = "not every enum needs every accessor")]
        impl $enum {
            pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
            pub const NAMES: &[&str] = <Self as strum::VariantNames>::VARIANTS;

            pub fn name(self) -> &'static str {
                self.into()
            }

            pub fn named(name: &str) -> Option<Self> {
                Self::ALL
                    .iter()
                    .copied()
                    .find(|variant| variant.name() == name)
            }
        }
    };
}
pub(crate) use named;

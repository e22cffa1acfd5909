//! Expands the declarations in `generated.rs`.

macro_rules! kinds {
    ($(
        $(#[$kind_doc:meta])*
        $variant:ident $row:ident $columns:ident $plural:ident $kind:literal {
            $($(#[$doc:meta])* $name:ident: $value:ty = $function:ident $scalar:ty,)*
        }
    )*) => {
        use std::cell::OnceCell;

        use crate::batch::{Batch, Read, Rows, Values};

        /// A kind of event.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Kind {
            $($(#[$kind_doc])* $variant,)*
        }

        impl AsRef<str> for Kind {
            fn as_ref(&self) -> &str {
                match self {
                    $(Self::$variant => $kind,)*
                }
            }
        }

        #[cfg(not(target_arch = "wasm32"))]
        pub(crate) const COLUMN_PATHS: &[&str] = &[$($(concat!($kind, ".", stringify!($name)),)*)*];

        /// The columns of one batch that have been fetched from the host.
        #[derive(Default)]
        pub(crate) struct Fetched {
            $($($function: OnceCell<Box<Values<$scalar>>>,)*)*
        }

        impl Batch {
            $(
                $(#[$kind_doc])*
                #[inline]
                pub fn $plural(&self) -> Rows<'_, $row<'_>> {
                    Rows::new(self, self.rows($kind))
                }
            )*
        }

        $(
            $(#[$kind_doc])*
            #[derive(Clone, Copy)]
            pub struct $row<'a> {
                batch: &'a Batch,
                row: u32,
            }

            impl<'a> $row<'a> {
                /// This row's position in its batch.
                #[inline]
                pub fn row(self) -> usize {
                    self.row as usize
                }

                $(
                    $(#[$doc])*
                    #[inline]
                    pub fn $name(self) -> $value {
                        Read::read(self.batch, $columns(self.batch).$name(), self.row())
                    }
                )*
            }

            impl<'a> Read<'a, u32> for $row<'a> {
                #[inline]
                fn from_raw(batch: &'a Batch, row: u32) -> Self {
                    $row { batch, row }
                }
            }

            #[doc = concat!("The columns of [`", stringify!($row), "`], as the host sends them.")]
            #[derive(Clone, Copy)]
            pub struct $columns<'a>(&'a Batch);

            impl<'a> Rows<'a, $row<'a>> {
                /// Whole columns, for loops that should vectorise.
                #[inline]
                pub fn columns(&self) -> $columns<'a> {
                    $columns(self.batch)
                }
            }

            impl<'a> $columns<'a> {
                $(
                    $(#[$doc])*
                    #[inline]
                    pub fn $name(self) -> &'a Values<$scalar> {
                        const PATH: &str = concat!($kind, ".", stringify!($name));
                        self.0.fetched.$function.get_or_init(|| {
                            #[cfg(target_arch = "wasm32")]
                            let values = self.0.source.$function();
                            #[cfg(not(target_arch = "wasm32"))]
                            let values = self.0.source.typed_values(PATH);
                            self.0.with_validity(PATH, values, <$value as Read<'a, $scalar>>::OPTIONAL)
                        })
                    }
                )*
            }
        )*
    };
}

macro_rules! spans {
    ($($row:ident $nulls:ident)*) => {
        $(impl $row<'_> { spans!(@$nulls); })*
    };
    (@optional) => {
        /// Nanoseconds from start to end, where both are known.
        #[inline]
        pub fn duration(self) -> Option<u64> {
            Option::<u64>::from(self.end())?.checked_sub(Option::from(self.start())?)
        }
    };
    (@required) => {
        /// Nanoseconds from start to end.
        #[inline]
        pub fn duration(self) -> u64 {
            self.end().saturating_sub(self.start())
        }
    };
}

macro_rules! enumerations {
    ($($(#[$doc:meta])* $name:ident { $($constant:ident = $value:literal $text:literal,)* })*) => {$(
        $(#[$doc])*
        ///
        /// A newer host or CUPTI may give values that have no constant here.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            $(pub const $constant: Self = Self($value);)*

            pub fn name(self) -> Option<&'static str> {
                [$(($value, $text),)*].into_iter().find(|entry| entry.0 == self.0).map(|entry| entry.1)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{}", self.0),
                }
            }
        }

        impl Read<'_, u32> for $name {
            #[inline]
            fn from_raw(_: &Batch, value: u32) -> Self {
                Self(value)
            }
        }
    )*};
}

//! Parameters and rows, in the few types that both databases have.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use anyhow::Result;
use rusqlite::types::{FromSql, ValueRef};

use super::postgres::Column;

#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

/// A statement's parameters.
#[macro_export]
macro_rules! values {
    ($($value:expr),* $(,)?) => {
        vec![$($crate::driver::Value::from($value)),*]
    };
}
pub use values;

macro_rules! conversions {
    ($($kind:ty => |$value:ident| $converted:expr),* $(,)?) => {$(
        impl<'a> From<$kind> for Value<'a> {
            fn from($value: $kind) -> Self {
                $converted
            }
        }
    )*};
}

conversions! {
    i64 => |number| Self::Integer(number),
    u64 => |number| Self::Integer(number.try_into().unwrap_or(i64::MAX)),
    usize => |number| Self::Integer(number.try_into().unwrap_or(i64::MAX)),
    u32 => |number| Self::Integer(number.into()),
    u16 => |number| Self::Integer(number.into()),
    u8 => |number| Self::Integer(number.into()),
    bool => |flag| Self::Integer(flag.into()),
    f32 => |number| Self::Real(number.into()),
    &'a str => |text| Self::Text(text.into()),
    &'a String => |text| Self::Text(text.into()),
    &'a Arc<str> => |text| Self::Text((**text).into()),
    &'a Cow<'a, str> => |text| Self::Text((**text).into()),
    String => |text| Self::Text(text.into()),
    &'a [u8] => |bytes| Self::Blob(bytes.into()),
    Vec<u8> => |bytes| Self::Blob(bytes.into()),
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<'a, T> From<&'a Option<T>> for Value<'a>
where
    T: std::ops::Deref<Target = str>,
{
    fn from(text: &'a Option<T>) -> Self {
        text.as_deref().into()
    }
}

pub enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

/// A column's name or position.
pub trait Index: rusqlite::RowIndex + tokio_postgres::row::RowIndex + Display {}

impl Index for usize {}
impl Index for &str {}

impl Row<'_> {
    /// SQLite's types are few enough to stand for PostgreSQL's too.
    pub fn value(&self, column: impl Index) -> Result<ValueRef<'_>> {
        Ok(match self {
            Self::Sqlite(row) => row.get_ref(column)?,
            Self::Postgres(row) => row.try_get::<_, Column<'_>>(column)?.0,
        })
    }

    pub fn get<T: FromSql>(&self, column: impl Index) -> Result<T> {
        Ok(T::column_result(self.value(column)?)?)
    }

    /// A column of JSON. Bytes that are not text read as an empty string, so that only this record
    /// fails to decode, and the query succeeds.
    pub(crate) fn json(&self, column: usize) -> Result<String> {
        Ok(self.value(column)?.as_str().unwrap_or_default().to_owned())
    }

    /// All of its columns.
    pub(crate) fn to_values(&self) -> Result<Vec<Value<'static>>> {
        let width = match self {
            Self::Sqlite(row) => row.as_ref().column_count(),
            Self::Postgres(row) => row.len(),
        };
        let owned = |column| {
            Ok(match self.value(column)? {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(number) => Value::Integer(number),
                ValueRef::Real(number) => Value::Real(number),
                ValueRef::Text(text) => String::from_utf8_lossy(text).into_owned().into(),
                ValueRef::Blob(bytes) => bytes.to_vec().into(),
            })
        };
        (0..width).map(owned).collect()
    }
}

/// A tuple of a row's first columns.
pub trait Fields: Sized {
    fn of(row: &Row<'_>) -> Result<Self>;
}

macro_rules! tuples {
    ($(($($kind:ident $column:literal),+))*) => {$(
        impl<$($kind: FromSql),+> Fields for ($($kind,)+) {
            fn of(row: &Row<'_>) -> Result<Self> {
                Ok(($(row.get::<$kind>($column as usize)?,)+))
            }
        }
    )*};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

//! Generates the WIT, SDK accessors and event reference from the schema.

//! Throwaway Redis servers for tests.

"""Every use of another library's private names, so that a new release is checked in one place."""

"""Messages and signatures, shared by both ends of the wire."""

"""Every rule about what may leave a hospital. `summaries` lists what can, and how each is protected."""

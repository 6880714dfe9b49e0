"""The public interface: `compare`, `load`, and what they return."""

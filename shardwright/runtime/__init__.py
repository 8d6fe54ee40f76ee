"""What any part of a job needs: limits, thread pools and progress."""

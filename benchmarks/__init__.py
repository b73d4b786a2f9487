"""What ``insulator benchmark`` measures. Each measurement comes from a fresh process."""

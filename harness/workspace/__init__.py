"""What is stored: run folders, requests and pictures. All else is rebuilt from them."""

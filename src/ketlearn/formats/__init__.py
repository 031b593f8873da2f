"""Reading and writing circuits in other languages and libraries, and drawing them."""

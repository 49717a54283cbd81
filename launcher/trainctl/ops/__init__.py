"""Operations that change something, and the steps that lead up to them."""

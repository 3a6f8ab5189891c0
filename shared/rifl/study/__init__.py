"""The study language. A study is data: nothing in it is ever evaluated."""

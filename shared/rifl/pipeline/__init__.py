"""From a site's eligible rows, gaps included, through the steps to the sample that is fitted."""

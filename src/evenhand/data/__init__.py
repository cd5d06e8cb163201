"""Public data sets, users' files and the starter set."""

from evenhand.data.access import Data
from evenhand.data.catalogue import Catalogue
from evenhand.data.specs import CorpusSpec, DatasetSpec

__all__ = ["Catalogue", "CorpusSpec", "Data", "DatasetSpec"]
